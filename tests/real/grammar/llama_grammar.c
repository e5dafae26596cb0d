// Serves llama.cpp's grammar sampler on stdin and stdout, over the vocabulary in argv[1].
//   G <size>\n<GBNF>  sets the grammar   R  starts over   T <id>  takes a token if it is allowed
//   M  lists the tokens that are allowed. Each answer is one line.
#include <llama.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static void filter(struct llama_sampler *sampler, llama_token_data *tokens, int first, int count) {
    for (int i = 0; i < count; i++) tokens[i] = (llama_token_data){first + i, 0, 0};
    llama_sampler_apply(sampler, &(llama_token_data_array){tokens, count, -1, false});
}

int main(int argc, char **argv) {
    struct llama_model_params params = llama_model_default_params();
    params.vocab_only = true;
    struct llama_model *model = llama_model_load_from_file(argv[1], params);
    if (!model) return 1;
    const struct llama_vocab *vocab = llama_model_get_vocab(model);
    int size = llama_vocab_n_tokens(vocab), number;
    llama_token_data *tokens = calloc(size, sizeof *tokens);
    struct llama_sampler *sampler = NULL;

    for (char command; scanf(" %c", &command) == 1; puts(""), fflush(stdout)) {
        if (command == 'G' && scanf("%d%*c", &number) == 1) {
            char *grammar = calloc(number + 1, 1);
            if (fread(grammar, 1, number, stdin) != (size_t)number) return 1;
            if (sampler) llama_sampler_free(sampler);
            sampler = llama_sampler_init_grammar(vocab, grammar, "root");
            printf("%d", sampler != NULL);
            free(grammar);
        } else if (command == 'R') {
            llama_sampler_reset(sampler);
        } else if (command == 'T' && scanf("%d", &number) == 1) {
            filter(sampler, tokens, number, 1);
            if (isfinite(tokens->logit)) llama_sampler_accept(sampler, number);
            printf("%d", isfinite(tokens->logit) != 0);
        } else if (command == 'M') {
            filter(sampler, tokens, 0, size);
            for (int i = 0; i < size; i++)
                // llama.cpp knows some markers by name as ends of a turn, and allows them there.
                if (isfinite(tokens[i].logit) && (i == size - 1 || !llama_vocab_is_eog(vocab, i)))
                    printf("%d ", i);
        }
    }
    return 0;
}
