"""Members, calibrators and the saved model that combines them."""
