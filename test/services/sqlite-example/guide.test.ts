import { expect, test } from 'vitest';
import { followPage, SQLITE_GUIDE } from '../../manual/reader.js';

test(`${SQLITE_GUIDE} does what it says`, async () => {
  expect(await followPage(SQLITE_GUIDE)).toEqual([]);
});
