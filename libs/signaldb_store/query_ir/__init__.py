"""Compiles Query IR documents to SQL that means the same on both engines, with every value bound."""
