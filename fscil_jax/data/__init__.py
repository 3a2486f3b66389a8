"""Data sources, and the protocol that assigns their images to sessions."""
