// Tells one mask function from another between runs. Its code as a whole cannot do that, since a bundler rewrites it.
import { createHash } from 'node:crypto';
import { listLookupTables, printTable } from './mask-lookups.js';

type MaskFunction = (value: unknown) => unknown;

const VERSION = Symbol.for('millrace.maskVersion');
/** A function that was never given a version has this one. */
const FIRST_VERSION = 1;

/** Made-up values of the kinds that people mask. The state holds a hash of their results, so they must never change. */
const listSamples = (): unknown[] => [
  '',
  ' Zoë Ann-Marie de la Cruz ',
  'First.Last+tag@mail.example.org',
  '+1 (555) 010-4477',
  '4111 1111 1111 1234',
  'SW1A 2AA',
  '192.0.2.146',
  '1987-06-15',
  '1987-06-15T12:34:56.789Z',
  '48213.57',
  'abcdefghijklmnopqrstuvwxyz0123456789'.repeat(8),
  0,
  37,
  -59.913868,
  48213.57,
  9876543210,
  9007199254740993n,
  true,
  new Date('1987-06-15T12:34:56.789Z'),
  Buffer.from('0123456789abcdef'),
  ['one', 'two', 'three'],
  { id: 7, name: 'Zoë', email: 'zoe@example.org' },
];

const COMMENT = String.raw`//.*|/\*[^]*?\*/`;
/** A minifier spells `true`, `false` and `undefined` so. */
const SHORT_KEYWORD = String.raw`![01]\b|void 0`;
const NAME = String.raw`\.\.\.|[A-Za-z_$][\w$]*`;
const TEXT = String.raw`(?<quote>["'\x60])(?<text>(?:\\[^]|(?!\k<quote>)[^\\])*)\k<quote>`;
const PATTERN = String.raw`(?<=[(,=:!&|?>]\s*|return\s*)(?<pattern>/(?:\\.|\[(?:\\.|[^\]\\])*\]|[^/\\\n])+/[a-z]*)`;
const NUMBER = String.raw`(?<number>0[xob][\da-fA-F_]+|(?:\d[\d_]*(?:\.\d+)?|\.\d+)(?:e[+-]?\d+)?)`;
const MEMBER = String.raw`\.\s*(?<member>[A-Za-z_$][\w$]*)`;
const TOKEN = new RegExp([COMMENT, SHORT_KEYWORD, NAME, TEXT, PATTERN, NUMBER, MEMBER].join('|'), 'g');

/** Lists the texts, patterns, numbers and members that code names. Reformatting and most minifying keep those. */
function listConstants(code: string): string[] {
  const constants = [...code.matchAll(TOKEN)].flatMap(({ groups = {} }) => {
    const { quote, text = '', pattern, number, member } = groups;
    if (number) return String(Number(number.replaceAll('_', '')));
    if (!quote) return pattern ?? member ?? [];
    if (quote !== '`') return text;
    const [, ...expressions] = text.split('${').map((part) => part.split('}')[0] ?? '');
    return [...text.split(/\$\{[^}]*\}/), ...expressions.flatMap(listConstants)];
  });
  return [...new Set(constants)].filter(Boolean).sort();
}

function printResult(mask: MaskFunction, sample: unknown): string {
  try {
    const result = mask(sample);
    // Nobody awaits it, so its failure would end the process.
    if (result instanceof Promise) result.catch(() => {});
    return JSON.stringify([result], (_, value: unknown) => (typeof value === 'bigint' ? String(value) : value));
  } catch {
    return 'throws';
  }
}

/** Hashes a function's constants, its lookup tables, and its results for the samples. */
function fingerprint(mask: MaskFunction): string {
  const sample = (): string[] => listSamples().map((value) => printResult(mask, value));
  const [first, second] = [sample(), sample()];
  const results = first.map((result, index) => (result === second[index] ? result : 'varies'));
  const tables = listLookupTables(mask).map((table) => printTable(table));
  const facts = JSON.stringify([listConstants(String(mask)), results, ...tables.filter(Boolean).sort()]);
  return createHash('sha256').update(facts).digest('hex').slice(0, 12);
}

export function withVersion<Value, Result>(version: number, mask: (value: Value) => Result): (value: Value) => Result {
  return Object.assign((value: Value) => mask(value), { [VERSION]: version });
}

export function identifyFunction(mask: MaskFunction): string {
  return VERSION in mask ? `version ${String(mask[VERSION])}` : `function ${fingerprint(mask)}`;
}

/** Whether a stored text is that of a function without a version. */
export const isUnversionedFunction = (id: string | undefined): boolean => id?.startsWith('function ') ?? false;

/** Compares two texts from `identifyMask`. Giving a function the first version says that it is unchanged. */
export const isSameMask = (before: string | undefined, now: string | undefined): boolean =>
  before === now || (isUnversionedFunction(before) && now === `version ${FIRST_VERSION}`);
