// Preloaded into each watched process. It reports the kernel's counts on descriptor 3 as the process ends.
const { writeSync } = require('node:fs');
const { isMainThread } = require('node:worker_threads');

function report() {
  const { maxRSS, userCPUTime, systemCPUTime } = process.resourceUsage();
  writeSync(3, JSON.stringify({ memoryBytes: maxRSS * 1024, cpuSeconds: (userCPUTime + systemCPUTime) / 1e6 }));
}

if (isMainThread) process.on('exit', report);
