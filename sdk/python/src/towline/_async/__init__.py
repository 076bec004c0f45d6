"""The clients, and everything that they wait for."""
