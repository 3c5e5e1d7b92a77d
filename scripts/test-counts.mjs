// Prints `N passed, N failed` from vitest's JSON reports.
import { existsSync, readFileSync } from 'node:fs';

const counts = { passed: 0, failed: 0, skipped: 0 };
for (const path of process.argv.slice(2)) {
  // A run that left no report never got to its tests.
  if (!existsSync(path)) {
    counts.failed++;
    continue;
  }
  const { numPassedTests, numFailedTests, numPendingTests, testResults } = JSON.parse(readFileSync(path, 'utf8'));
  // A file that fails to load, or in a hook, has no failed test to count.
  const brokenFiles = testResults.filter(
    (file) => file.status === 'failed' && !file.assertionResults.some(({ status }) => status === 'failed'),
  );
  counts.passed += numPassedTests;
  counts.failed += numFailedTests + brokenFiles.length;
  counts.skipped += numPendingTests;
}
console.log(
  `${counts.passed} passed, ${counts.failed} failed${counts.skipped > 0 ? `, ${counts.skipped} skipped` : ''}`,
);
