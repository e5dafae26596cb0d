"""From a JSON Schema to the tree of its values, in each way that formats spell them."""
