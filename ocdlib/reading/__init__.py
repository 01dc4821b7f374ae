"""Read a user's table, from its cells up to its predictions, and copy it with further columns."""
