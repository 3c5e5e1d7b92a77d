import { testPipeline } from 'millrace/testing';
import { expect, test } from 'vitest';
import { findUrl, SERVER_NEEDED } from './server.js';
import { shopDatabase } from './source.js';

test('loads the documents, and then goes on from where it was', { timeout: 60_000 }, async () => {
  const url = findUrl();
  if (!url) throw new Error(SERVER_NEEDED);
  const shop = testPipeline();

  const first = await shop.run(shopDatabase(url));
  expect(Object.values(first.tables).flat()).toContainEqual(expect.objectContaining({ _id: expect.anything() }));

  const second = await shop.run(shopDatabase(url));
  expect(second.report.tables).toEqual({});
});
