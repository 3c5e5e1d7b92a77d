import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { followPage, ROOT, SQLITE_GUIDE } from './reader.js';
import { matchesStated } from './steps.js';

const guides = readdirSync(join(ROOT, 'docs/guides')).map((name) => `docs/guides/${name}`);
const pages = ['docs/tutorial.md', ...guides].filter((page) => page !== SQLITE_GUIDE);

test.each(pages)('%s does what it says', { timeout: 600_000 }, async (page) => {
  expect(await followPage(page)).toEqual([]);
});

test.each([
  ['id  total\n──  ─────\n 1   9.50\n', 'id total\n─ ─\n1 9.50', true],
  ['Loaded 3 rows in 1.2 s\nAdvice\n', 'Loaded 3 rows in …\n…', true],
  ['1 9.50\n1 9.50\n', '1 9.50', false],
  ['1 9950\n', '1 9.50', false],
  ['Loaded 13 rows\n', '…\n3 rows', false],
])('the output %j against the stated %j is %s', (actual, stated, matches) => {
  expect(matchesStated(actual, stated)).toBe(matches);
});
