// PyPI, for pip, uv and Poetry.

@id("python-registry")
permit (principal, action == Action::"connect", resource)
when { ["pypi.org", "files.pythonhosted.org"].contains(resource.host) && resource.port == 443 };
