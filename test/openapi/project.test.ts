import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { projectFolder } from './support.js';

/** It would end a string, a template or a comment, and what follows would throw. */
const TEXT = "a'\"`\\' */ throw 1; /* ${b} \u2028\n\u001b[31m @ts-expect-error";
const IN_PATH = "it's `${'}";

const object = (properties: object) => ({ type: 'object', description: TEXT, properties });
const ref = (name: string) => ({ $ref: `#/components/schemas/${name}` });
const query = (name: string, schema: object, more: object = {}) => ({ name, in: 'query', schema, ...more });

function list(items: object, parameters: object[] = [], envelope: object = {}) {
  const schema = object({ items: { type: 'array', items }, ...envelope });
  return { get: { summary: TEXT, parameters, responses: { 200: { content: { 'application/json': { schema } } } } } };
}

const Record = object({
  id: { type: 'string', description: '@ts-expect-error' },
  updatedAt: { type: 'string', format: 'date-time' },
  [TEXT]: { type: 'object', description: TEXT },
  ['__proto__']: { type: 'object' },
  kind: { enum: [TEXT, 'plain'] },
  parent: { oneOf: [ref('Record'), { type: 'null' }] },
  mixed: { type: ['array', 'string', 'null'], items: ref('Flow') },
});

const DOCUMENT = {
  openapi: '3.1.0',
  info: { title: `../../${TEXT}`, version: '1' },
  servers: [{ url: `https://example.com/${IN_PATH}` }],
  paths: {
    '/classes': list(ref('Record'), [query('page', { type: 'integer' })]),
    '/classes/{class-id}/constructor': list(ref('Flow'), [query('offset', { type: 'integer' })]),
    '/classes/{class-id}/constructor/{id}/tags': list({ type: 'string' }),
    '/classes/{class-id}/changes': list(object(Record.properties), [
      query('updatedSince', { type: 'string', format: 'date-time' }),
    ]),
    "/it's/`a`/*/$": list(
      {},
      [query(TEXT, { default: TEXT }, { required: true }), query('after', { type: 'string' })],
      {
        last_id: { type: 'string' },
        has_more: { type: 'boolean' },
      },
    ),
    '/shops/{shop}/api': list(ref('Flow'), [{ name: 'X-Tenant', in: 'header', required: true, description: TEXT }]),
  },
  components: {
    schemas: { Record, Flow: { anyOf: [ref('Record'), object({ id: { type: 'string' } })] } },
    securitySchemes: { app: { type: 'oauth2', flows: { clientCredentials: { tokenUrl: TEXT, scopes: {} } } } },
  },
  security: [{ app: [TEXT] }],
};

test('a project from a document with awkward names and text type-checks, and passes its own test', async () => {
  const { folder, init, tool } = projectFolder();
  writeFileSync(join(folder, 'api.json'), JSON.stringify(DOCUMENT));
  const printed = await init('--spec', 'api.json', '--only', '/*', '/shops/{shop}/api');

  const files = readdirSync(folder).filter((name) => name.endsWith('.ts') || name.endsWith('.md'));
  expect(files.sort()).toEqual([
    'README.md',
    'millrace.config.ts',
    'pipeline.ts',
    'sample-api.ts',
    'samples.ts',
    'source.test.ts',
    'source.ts',
    'types.ts',
  ]);
  const texts = [printed, ...files.map((name) => readFileSync(join(folder, name), 'utf8'))];
  expect(texts.join()).not.toMatch(/[\u001b\u2028]/);
  expect(readFileSync(join(folder, 'samples.ts'), 'utf8').match(/table:/g)).toHaveLength(6);
  expect(await tool('tsc')).toBe('');
  expect(await tool('vitest', 'run')).toMatch(/Tests +1 passed/);
});
