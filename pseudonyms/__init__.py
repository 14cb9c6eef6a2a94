"""Personal names that hide which tenant a visitor reaches. See Documentation/pseudonyms.md."""
