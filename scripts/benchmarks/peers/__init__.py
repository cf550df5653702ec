"""Peers: what a competent user would write instead of using pairfold. None of them imports pairfold."""
