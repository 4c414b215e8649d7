"""Group chats, through their incoming webhooks."""
