"""Files as text: opening them, their cells, their JSON, and writing CSV."""
