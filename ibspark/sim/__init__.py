"""A fabric of modelled switches: MAD in, MAD out."""
