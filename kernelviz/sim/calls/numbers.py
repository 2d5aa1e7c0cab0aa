"""Operations on number types."""
