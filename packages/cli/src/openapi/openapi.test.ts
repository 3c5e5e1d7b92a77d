import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { generateProject, type OpenApiOptions } from './index.js';

const folder = mkdtempSync(join(tmpdir(), 'millrace-openapi-test-'));
afterAll(() => rmSync(folder, { recursive: true }));

const integer = { type: 'integer' };
const string = { type: 'string' };
const boolean = { type: 'boolean' };
const time = { type: 'string', format: 'date-time' };
const object = (properties: object, more: object = {}) => ({ type: 'object', properties, ...more });
const array = (items: object) => ({ type: 'array', items });
const ref = (name: string) => ({ $ref: `#/components/schemas/${name}` });
const query = (name: string, schema: object, description = '') => ({ name, in: 'query', schema, description });
const get = (schema: object, parameters: object[] = [], responses: object = {}) => ({
  get: { parameters, responses: { 200: { content: { 'application/json': { schema } } }, ...responses } },
});

const ROW = object({ id: integer, updated_at: time });
const SINCE = query('since', time, 'Only rows that were updated after this time');

function save(name: string, content: object | string): string {
  writeFileSync(join(folder, name), typeof content === 'string' ? content : JSON.stringify(content));
  return join(folder, name);
}

async function generateFrom(spec: string, options: Partial<OpenApiOptions> = {}) {
  const { files, facts, lines } = await generateProject({ spec, ...options });
  const { tables, leftOut, variables } = facts as any;
  return { tables, leftOut, variables, out: lines.join('\n'), source: files.get('source.ts')!, files };
}

function generate(paths: object, components: object = {}, options: Partial<OpenApiOptions> = {}) {
  const document = { openapi: '3.0.3', info: { title: 'Shop API', version: '1' }, paths, components };
  return generateFrom(save('api.json', document), options);
}

describe('paging', () => {
  const cursor = { type: 'cursor', param: 'cursor' };
  test.each([
    [[query('page', { ...integer, default: 1 })], {}, { type: 'page', param: 'page' }],
    [[query('page', integer, 'Zero-based')], {}, { type: 'page', param: 'page', start: 0 }],
    [[query('page', { ...integer, minimum: 0 })], {}, { type: 'page', param: 'page', start: 'detect' }],
    [[query('page', string)], { paging: object({ page: integer }) }, { type: 'page', param: 'page', start: 'detect' }],
    [
      [query('skip', integer), query('take', integer, 'Rows (max 50)'), query('marker', string)],
      { next_marker: string },
      { type: 'offset', param: 'skip', limitParam: 'take', limit: 50 },
    ],
    [[query('cursor', string)], { meta: object({ next_cursor: string }) }, { ...cursor, path: 'meta.next_cursor' }],
    [
      [query('cursor', string)],
      { cursor: { ...string, description: 'For the next page' } },
      { ...cursor, path: 'cursor' },
    ],
    [[], { next: { ...string, format: 'uri', nullable: true } }, { type: 'next-url', path: 'next' }],
    [
      [query('starting_after', string)],
      { has_more: boolean },
      { type: 'cursor', fromLastRow: 'id', param: 'starting_after', hasMore: 'has_more' },
    ],
  ])('%j beside %j', async (parameters, envelope, paginator) => {
    const { tables } = await generate({ '/orders': get(object({ data: array(ROW), ...envelope }), parameters) });
    expect(tables[0].paginator).toEqual(paginator);
  });

  test.each([
    [query('limit', integer), {}],
    [query('after', string), {}],
    [query('scroll_param', string), { scroll_param: string }],
    [query('cursor', string), { cursor: string }],
  ])('a list that takes %j and shows no way on is switched off, and feeds no other', async (parameter, envelope) => {
    const { tables, source } = await generate({
      '/orders': get(object({ data: array(ROW), ...envelope }), [parameter]),
      '/orders/{id}/lines': get(array(ROW)),
    });
    expect(tables).toMatchObject([{ selected: false }, { parent: undefined }]);
    expect(source).toContain('selected: false');
  });
});

describe('a cursor', () => {
  test('is chosen for a list of changes, with its filters lifted', async () => {
    const filters = [
      query('state', { ...string, enum: ['open', 'all'] }),
      query('include_archived', boolean),
      query('audience', { ...string, enum: ['staff', 'all'] }),
      query('match', { ...string, enum: ['any', 'all'], default: 'any' }),
    ];
    const { source } = await generate({ '/orders': get(array(ROW), [SINCE, ...filters]) });
    expect(source).toContain("writeDisposition: 'merge', primaryKey: 'id', incremental: { cursor: 'updated_at', lag");
    expect(source).toContain("{ state: 'all', include_archived: true, since: incremental.startValue }");
  });

  const orders = (row: object, ...parameters: object[]) => ({ '/orders': get(array(row), parameters) });
  test.each([
    ['were edited', orders(ROW, query('since', time, 'Created after this time'))],
    ['ISO 8601', orders(ROW, query('updated_after', integer))],
    ['no one field', orders(object({ id: integer, created_at: time }), SINCE)],
    ['may be null', orders(object({ id: integer, updated_at: { ...time, nullable: true } }), SINCE)],
    ['no id', { ...orders(object({ name: string, updated_at: time }), SINCE), '/orders/{name}': get(object({})) }],
    ['no id', orders({ oneOf: [ROW, object({ ...ROW.properties, more: string })] }, SINCE)],
    ['comes to hide', orders(ROW, SINCE, query('status', { ...string, enum: ['open', 'paid'], default: 'open' }))],
    ['SHOP_REGION', orders(ROW, SINCE, { ...query('region', string), required: true })],
    ["row's lines may change", { ...orders(ROW, SINCE), '/orders/{id}/lines': get(array(ROW)) }],
    ['another path', { '/starred': get(array(ref('Order')), [SINCE]), '/orders/{id}': get(ref('Order')) }],
  ])('is refused: %s', async (reason, paths) => {
    const { tables, source } = await generate(paths, { schemas: { Order: ROW } });
    expect(tables[0].guesses.join()).toContain(reason);
    expect(source).toContain("writeDisposition: 'replace'");
    expect(source).not.toContain('incremental');
  });

  test('belongs to one value of an input, as its rows do', async () => {
    const { tables, source } = await generate({ '/shops/{id}/orders': get(array(ROW), [SINCE]) });
    expect(tables[0].primaryKey).toEqual(['_shop_id', 'id']);
    expect(source).toContain('name: ({ options }) => `shop/${options.shopId}`');
  });
});

describe('a child', () => {
  const gone = { 404: { description: 'Gone' } };

  test('takes the field that its placeholder names, and gets the keys of its parents', async () => {
    const { tables, source } = await generate({
      '/teams': get(array(object({ id: integer, slug: string }))),
      '/teams/{team_slug}/posts': get(array(object({ id: integer, number: integer, _team_id: string }))),
      '/teams/{team}/posts/{post-number}/tags': get(array(string), [], gone),
    });
    expect(tables.map(({ parent }) => parent)).toEqual([undefined, 'teams', 'posts']);
    expect(tables[1].primaryKey).toEqual(['_team_id_2', 'id']);
    expect(source).toContain('pathParams: { team: post._team_slug, postNumber: post.number }');
    expect(source).toContain('allowStatus: [404]');
    expect(source).toContain('(value) => ({ value, _team_id_2: post._team_id_2, _post_id: post.id })');
  });

  test('excuses no 404 when two fields could be meant', async () => {
    const { source } = await generate({
      '/firms': get(array(object({ id: string, firm_id: string }))),
      '/firms/{firm_id}/staff': get(array(ROW), [], gone),
    });
    expect(source).toContain('firm_id: firm.id');
    expect(source).not.toContain('allowStatus');
  });

  test('that no field answers to is left out, unless it is named', async () => {
    const paths = { '/a': get(array(ROW)), '/b': get(array(ROW)), '/a/{code}/lines': get(array(ROW)) };
    expect((await generate(paths)).leftOut).toMatchObject([{ path: '/a/{code}/lines' }]);
    expect((await generate(paths, {}, { only: ['/*', '/a/{x}/lines'] })).variables).toEqual([
      'SHOP_BASE_URL',
      'SHOP_CODE',
    ]);
  });
});

test('money, maps and Unix times are declared, also inside lists', async () => {
  const line = object({ unit_price: { type: 'number' }, weight: { type: 'number' }, price: string });
  const row = object({
    lines: array(line),
    tax: { ...string, format: 'decimal' },
    labels: { type: 'object', additionalProperties: string },
    paid: { ...integer, format: 'unix-time' },
  });
  const { source } = await generate({ '/orders': get(array(row)) });
  expect(source.match(/\S+: \{ type: .*?\}/g)).toEqual([
    "'lines.unit_price': { type: 'decimal', scale: 18 }",
    "tax: { type: 'decimal', scale: 18 }",
    "labels: { type: 'json' }",
    "paid: { type: 'timestamp', unit: 's' }",
  ]);
});

test.each([
  [
    { a: { type: 'http', scheme: 'basic' }, b: { type: 'http', scheme: 'Bearer' } },
    "{ type: 'bearer', token: options.token }",
  ],
  [{ a: { type: 'apiKey', name: 'key', in: 'query' } }, "name: 'key', in: 'query', key: options.token"],
  [
    { a: { type: 'oauth2', flows: { clientCredentials: { tokenUrl: '/token' } } } },
    'clientSecret: options.clientSecret',
  ],
])('%j signs in through a secret', async (securitySchemes, auth) => {
  const { source, files } = await generate({ '/orders': get(array(ROW)) }, { securitySchemes });
  expect(source).toContain(auth);
  expect(files.get('millrace.config.ts')).toMatch(/secret\('SHOP_(TOKEN|CLIENT_SECRET)'\)/);
});

test('Swagger 2 in YAML is read', async () => {
  const yaml = `
swagger: '2.0'
info: { title: The Pet Store, version: '1' }
host: pets.example.com
basePath: /v2
paths:
  /pets:
    get:
      parameters: [{ name: offset, in: query, type: integer }]
      responses: { 200: { schema: { type: array, items: { $ref: '#/definitions/Pet' } } } }
definitions:
  Pet: { allOf: [{ required: [id], properties: { id: { type: integer } } }, { properties: { mother: { $ref: '#/definitions/Pet' } } }] }
`;
  const { files, tables } = await generateFrom(save('pets.yaml', yaml));
  expect(tables).toMatchObject([{ table: 'pets', primaryKey: ['id'], paginator: { type: 'offset' } }]);
  expect(files.get('types.ts')).toContain('export interface Pet {\n  id: number;\n  mother?: Pet;\n}');
  expect(files.get('millrace.config.ts')).toContain("process.env.PET_STORE_BASE_URL ?? 'https://pets.example.com/v2'");
});

describe('a $ref', () => {
  test('to another file is followed only on request, and one to nothing stops no other list', async () => {
    save('order.json', object({ id: integer, inOtherFile: string }));
    const paths = {
      '/orders': get(array({ $ref: 'order.json' })),
      '/users': { get: { parameters: [{ $ref: 'order.json' }] } },
    };
    const closed = await generate({ ...paths, '/lost': get(ref('Lost')) });
    expect(closed.files.get('types.ts')).not.toContain('inOtherFile');
    expect(closed.leftOut.map(({ reason }) => reason)).toEqual([
      expect.stringContaining('--follow-refs'),
      expect.stringContaining('nowhere'),
    ]);
    expect((await generate(paths, {}, { followRefs: true })).files.get('types.ts')).toContain('inOtherFile');
  });

  test("in a download asks no server for more, and the URL's query stays out of the project", async () => {
    const asked: unknown[] = [];
    const server = createServer((request, response) => {
      asked.push(request.url);
      const row = object({ a: { $ref: 'a.json' }, b: { $ref: `http://${request.headers.host}/b.json` } });
      response.end(
        JSON.stringify({ openapi: '3.1.0', servers: [{ url: 'v1' }], paths: { '/orders': get(array(row)) } }),
      );
    });
    await new Promise<void>((resolve) => server.listen(0, '127.0.0.1', resolve));
    onTestFinished(() => server.close().closeAllConnections());
    const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
    const { files, out } = await generateFrom(`${url}/docs/api?key=zebra`);
    expect(asked).toEqual(['/docs/api?key=zebra']);
    expect(out).toContain('2 $refs to other files or hosts');
    expect(files.get('millrace.config.ts')).toContain(`'${url}/docs/v1'`);
    expect([out, ...files.values()].join()).not.toContain('zebra');
  });
});

test('many lists are shown, and --only chooses among them', async () => {
  const paths = Object.fromEntries(Array.from({ length: 41 }, (_, index) => [`/list${index}/rows`, get(array(ROW))]));
  const log = vi.spyOn(console, 'log').mockReturnValue();
  onTestFinished(() => log.mockRestore());
  await expect(generate(paths)).rejects.toThrow(/41 lists.*--only/s);
  expect(log.mock.calls.join()).toContain('/list40/rows');
  const { tables } = await generate(paths, {}, { only: ['/list4*', 'list7/rows'] });
  expect(tables.map(({ table }) => table)).toEqual(['list4_rows', 'list7_rows', 'list40_rows']);
  await expect(generate(paths, {}, { only: ['/list7/row'] })).rejects.toThrow('Did you mean "/list7/rows"?');
});

test.each([
  ['There is no file', () => generateFrom(join(folder, 'absent.json'))],
  ['cannot be read as Swagger 2', () => generateFrom(save('page.json', '<html>Sign in</html>'))],
  ['cannot be read as Swagger 2', () => generateFrom(save('other.json', { openapi: '4.0.0' }))],
  ['no list was found', () => generate({ '/me': get(object({ id: integer, items: array(ROW) })) })],
  ['not a plain path', () => generate({ '/../a': get(array(ROW)), '//b/c': get(array(ROW)) })],
])('bad input is refused: %s', async (message, attempt) => {
  await expect(attempt()).rejects.toThrow(new RegExp(message, 'i'));
});
