"""The two THUEE models that are trained from scratch: MobileAnoNet and WSP-NFCDEE."""
