import { expect, test } from 'vitest';
import { ids, rowsOf, serve } from '../rest/support.js';

test("paginate sends its method, params and body with the client's headers", async () => {
  const api = await serve(() => ({ found: { items: ids(1, 2) } }));
  const pages = api
    .client({ headers: { 'x-tenant': 'north' } })
    .paginate('/search', { method: 'PUT', params: { q: 'a b' }, body: { open: true }, select: 'found.items' });
  expect(await rowsOf(pages)).toEqual(ids(1, 2));
  expect(api.seen).toMatchObject([
    { method: 'PUT', path: '/search', query: { q: 'a b' }, headers: { 'x-tenant': 'north' }, body: '{"open":true}' },
  ]);
});
