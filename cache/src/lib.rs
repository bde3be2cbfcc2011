//! A block cache with hard budgets that never mixes versions of a file.
