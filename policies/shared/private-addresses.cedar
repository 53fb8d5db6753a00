// Whoever controls a permitted name's DNS could point it at this machine, the local network or a
// cloud's metadata service. Names without a dot are local by nature, so they are exempt, and so is
// any address given to --allow-host.

@id("no-private-addresses")
@reason("This name leads to a private, loopback or link-local address. --allow-host ADDRESS opens it.")
@severity("high")
forbid (principal, action == Action::"connect", resource)
when { resource.host like "*.*" }
when {
  resource.ip.isLoopback() ||
  resource.ip.isInRange(ip("0.0.0.0/8")) || resource.ip.isInRange(ip("10.0.0.0/8")) ||
  resource.ip.isInRange(ip("100.64.0.0/10")) || resource.ip.isInRange(ip("169.254.0.0/16")) ||
  resource.ip.isInRange(ip("172.16.0.0/12")) || resource.ip.isInRange(ip("192.168.0.0/16")) ||
  resource.ip == ip("::") ||
  resource.ip.isInRange(ip("fc00::/7")) || resource.ip.isInRange(ip("fe80::/10"))
}
unless {
  context.sameRun || resource.host like "*.localhost" ||
  ["localhost.localdomain", "localhost4.localdomain4", "localhost6.localdomain6"].contains(resource.host)
};
