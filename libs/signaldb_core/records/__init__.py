"""Results, logs and spans as columns, from decoding to the store."""
