"""The shipped model type: a detector proposes candidates, a verifier classifies them, and linear models score them."""
