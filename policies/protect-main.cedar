// The refs main and master can't change, nor can the branch that origin calls its default.
// Other branches work.

@id("protect-main")
@reason("The default branch is protected. Commit to another branch.")
@severity("high")
forbid (principal, action in Action::"modify", resource)
when { resource in [Path::"$GIT_DIR/refs/heads/main", Path::"$GIT_DIR/refs/heads/master"] };

// The cost: `git gc` can't pack refs, and a branch that is already packed can't be deleted.
// In a repository that uses reftable, no ref can change.
@id("protect-packed-refs")
@reason("This file can hold the default branch, which is protected.")
@severity("medium")
forbid (principal, action in Action::"modify", resource)
when { resource in [Path::"$GIT_DIR/packed-refs", Path::"$GIT_DIR/reftable"] };
