"""Why a request went where it did or nowhere, and what would fit instead."""
