// A worker. A hidden tab's own timers slow to one a minute, and its person would count as gone.

setInterval(() => postMessage(0), 1000);
