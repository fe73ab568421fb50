"""Tables from frames and files: finding, decoding and typing them."""
