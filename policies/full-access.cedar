// Everything is allowed and recorded. Add forbids of your own.
// The built-in rules still hold, and so does shared/escape-sockets.cedar.

@id("full-access")
permit (principal, action, resource);
