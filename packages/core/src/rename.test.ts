import { rename } from 'node:fs/promises';
import { afterEach, expect, test, vi } from 'vitest';
import { renameWhenFree } from './rename.js';

vi.mock('node:fs/promises', () => ({ rename: vi.fn() }));
afterEach(() => vi.restoreAllMocks());

test.each([
  ['win32', 'EPERM', 'renamed'],
  ['win32', 'ENOENT', 'ENOENT'],
  ['linux', 'EPERM', 'EPERM'],
])('on %s, a rename that twice meets %s ends as %s', async (platform, code, outcome) => {
  vi.spyOn(process, 'platform', 'get').mockReturnValue(platform);
  const error = Object.assign(new Error(code), { code });
  vi.mocked(rename).mockReset().mockRejectedValueOnce(error).mockRejectedValueOnce(error);
  const result = renameWhenFree('a', 'b').then(
    () => 'renamed',
    (failure) => failure.code,
  );
  expect(await result).toBe(outcome);
});
