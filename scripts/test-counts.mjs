// Prints `N passed, N failed` from vitest's JSON report.
import { readFileSync } from 'node:fs';

const { numPassedTests, numFailedTests, numPendingTests, testResults } = JSON.parse(readFileSync(process.argv[2], 'utf8'));
// A file that fails to load, or in a hook, has no failed test to count.
const brokenFiles = testResults.filter((file) => file.status === 'failed' && !file.assertionResults.some(({ status }) => status === 'failed'));
console.log(`${numPassedTests} passed, ${numFailedTests + brokenFiles.length} failed${numPendingTests > 0 ? `, ${numPendingTests} skipped` : ''}`);
