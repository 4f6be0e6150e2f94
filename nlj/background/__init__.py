"""What hidden noise do the effects share? The causal background of Mayrhofer, Goodman, Waldmann & Tenenbaum (2008)."""
