// Clone, fetch, and read through the REST API. Nothing on GitHub can be changed, even with a token.
//
// GraphQL is refused: queries and mutations are the same POST, and rules don't see bodies. So use
// `gh api repos/OWNER/NAME/issues` where `gh issue list` fails. Git LFS is refused for the same
// reason, and SSH because it can't be inspected.

@id("github")
permit (principal, action == Action::"connect", resource)
when {
  ["github.com", "api.github.com", "codeload.github.com"].contains(resource.host) ||
  resource.host like "*.githubusercontent.com"
}
when { resource.port == 443 };

// A fetch is a POST to git-upload-pack. A push starts by asking for git-receive-pack.
@id("github-read-only")
@reason("GitHub is read-only in this run. GraphQL counts as a write; the REST API can read.")
@severity("high")
forbid (principal, action == Action::"http", resource)
when {
  resource.host == "github.com" || resource.host like "*.github.com" ||
  resource.host like "*.githubusercontent.com"
}
unless { ["GET", "HEAD"].contains(resource.method) && !(resource.query like "*service=git-receive-pack*") }
unless {
  resource.host == "github.com" && resource.method == "POST" &&
  resource.urlPath like "/*/*/git-upload-pack" && !(resource.urlPath like "/*/*/*/*")
};
