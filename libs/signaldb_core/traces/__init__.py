"""What spans say: their tree, the tools called, the tokens used and their price."""
