"""The intermediate representation: small, frozen and printable."""
