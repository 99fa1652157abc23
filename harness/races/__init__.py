"""The interleaving explorer: unchanged strategy code on the real servers, one call at a time, in every order."""
