"""Operations that both the client and the workers use."""
