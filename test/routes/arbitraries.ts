import fc from 'fast-check';

const KEYS = [
  'id',
  'homePort',
  'home_port',
  'Home Port',
  'a',
  'A',
  '+1',
  '-1',
  'value',
  'list',
  'é',
  'x.y',
  'n',
  'c0',
  'item',
  'file_index',
  '_mr_id',
  'v_text',
  'it\'s "q"',
  '',
];
export const key = fc.constantFrom(...KEYS);

const iso = fc
  .date({ min: new Date('0001-01-02'), max: new Date('9999-12-30'), noInvalidDate: true })
  .map((date) => date.toISOString());

/** Each gives values of one column type. */
const LEAVES: fc.Arbitrary<unknown>[] = [
  fc.integer(),
  fc.maxSafeInteger(),
  fc.bigInt({ min: -(2n ** 63n), max: 2n ** 63n - 1n }),
  fc.oneof(
    fc.integer({ min: -9, max: 9 }),
    fc.double({ min: -1e15, max: 1e15, noNaN: true }).map((value) => value + 0),
  ),
  fc.integer().map((value) => value / 100),
  fc.boolean(),
  fc.string({ unit: 'binary', maxLength: 60 }),
  fc.string().map((text) => `t${text}`),
  iso.map((text) => text.slice(0, 10)),
  fc
    .tuple(iso, fc.constantFrom(16, 19, 23), fc.constantFrom('T', ' '))
    .map(([text, end, gap]) => text.slice(0, end).replace('T', gap)),
  fc
    .tuple(iso, fc.constantFrom(16, 19, 23), fc.constantFrom('Z', '+05:30', '-0800', '+01'))
    .map(([text, end, zone]) => text.slice(0, end) + zone),
];

const ODD_LEAVES = [
  '6',
  '007',
  '2.5',
  '',
  'true',
  '2025-02-30',
  '2025-03-09T24:00:00Z',
  '2025-03-09T08:15:00.1234567Z',
  2n ** 70n,
  1e21,
  1e-7,
  0.5,
  [],
  {},
  [[]],
  [null],
  [{}],
];

/** Any JSON at all: this is what makes variants, collisions and new tables. */
export const oddValue: fc.Arbitrary<unknown> = fc.letrec((tie) => ({
  value: fc.oneof(
    { maxDepth: 3 },
    fc.oneof(...LEAVES),
    fc.constantFrom<unknown>(null, ...ODD_LEAVES),
    fc.array(tie('value'), { maxLength: 2 }),
    fc.dictionary(key, tie('value'), { maxKeys: 3 }),
  ),
})).value;

const orNull = (value: fc.Arbitrary<unknown>) => fc.option(value, { freq: 6 });

function objectShape(member: fc.Arbitrary<fc.Arbitrary<unknown>>) {
  const members = fc.uniqueArray(fc.tuple(key.filter(Boolean), member), {
    minLength: 1,
    maxLength: 4,
    selector: ([name]) => name.toLowerCase().replace(/[ _]/, ''),
  });
  return members.map((entries) =>
    fc.record(Object.fromEntries(entries.map(([name, value]) => [name, orNull(value)])), {
      requiredKeys: [],
      noNullPrototype: true,
    }),
  );
}

const valueShape = (depth: number): fc.Arbitrary<fc.Arbitrary<unknown>> => {
  const leaf = fc.constantFrom(...LEAVES);
  if (depth === 0) return leaf;
  const inner = valueShape(depth - 1);
  return fc.oneof(
    leaf,
    leaf,
    objectShape(inner),
    fc.oneof(inner, objectShape(inner)).map((item) => fc.array(orNull(item), { maxLength: 3 })),
  );
};

/** Rows of one random shape, in which each key keeps its type. */
export const tidyRows = objectShape(valueShape(2)).chain((row) => fc.array(row, { minLength: 5, maxLength: 20 }));

export const toJson = (value: unknown) =>
  JSON.stringify(value, (_, inner) => (typeof inner === 'bigint' ? `\u0001big${inner}` : inner)).replace(
    /"\\u0001big(-?\d+)"/g,
    '$1',
  );
