"""Readers of each format that we write. They share no code with the product."""
