"""What is worked out from the records, and can be made again."""
