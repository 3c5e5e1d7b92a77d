import { availableParallelism } from 'node:os';
import { checkOptions, oneOf, rules, wholeNumber, type Rule } from './check.js';
import { PipelineError } from './errors.js';
import { parseBytes, parseDuration } from './quantities.js';

/** Each can also be set in the environment, which wins: `fileMaxBytes` is `MILLRACE_FILE_MAX_BYTES`. */
export interface SettingOptions {
  /** Rows buffered before a flush; fewer when rows are wide. Default 50,000. */
  pageSize?: number;
  /** Pages read at once below `.parallelize()`. Default 5. */
  extractParallelism?: number;
  /** DuckDB's threads. Default: the cores. */
  cpuLimit?: number;
  /** Rows in a load file. No limit by default. */
  loaderFileSize?: number;
  /** Bytes in a load file. Default `'128Mi'`. */
  fileMaxBytes?: number | string;
  /** The scratch folder. Default `.millrace`. */
  workDir?: string;
  /** How long load records stay. Default `'30d'`. */
  retention?: string;
  /** `'direct'` keeps source names. Default `'snake_case'`. */
  naming?: 'snake_case' | 'direct';
  /** `false` silences the summary and the logs on standard error. */
  progress?: 'log' | false;
  /** Objects and lists inside one another in a row. Default 100. */
  maxNestingDepth?: number;
  /** Bytes in one row or line. Default `'64Mi'`. */
  maxRowBytes?: number | string;
  /** Columns in a table. Default 10,000. */
  maxColumns?: number;
  /** Tables from one resource. Default 1,000. */
  maxTables?: number;
}

/** Settings with their defaults applied. Sizes are bytes, and `retention` is milliseconds. */
export type Settings = Readonly<Required<Omit<SettingOptions, Measured>> & Record<Measured, number>>;
type Measured = 'fileMaxBytes' | 'maxRowBytes' | 'retention';

interface Setting {
  readonly rule: Rule;
  readonly fallback: unknown;
  readonly measure?: (value: unknown) => number | undefined;
}

const count = (fallback: number, most?: number): Setting => ({ rule: wholeNumber(1, most), fallback });
const measured = (expected: string, measure: (value: unknown) => number | undefined, fallback: string): Setting => ({
  rule: { expected, accepts: (value) => (measure(value) ?? 0) > 0 },
  measure,
  fallback,
});
const size = (fallback: string): Setting => measured("a number of bytes or a quantity such as '512Mi'", parseBytes, fallback);

const SETTINGS: Readonly<Record<keyof Settings, Setting>> = {
  pageSize: count(50_000),
  extractParallelism: count(5),
  cpuLimit: count(availableParallelism()),
  loaderFileSize: count(Infinity),
  fileMaxBytes: size('128Mi'),
  workDir: { rule: rules.text, fallback: '.millrace' },
  retention: measured("a duration such as '12h' or '30d'", parseDuration, '30d'),
  naming: { rule: oneOf('snake_case', 'direct'), fallback: 'snake_case' },
  progress: { rule: oneOf('log', false), fallback: 'log' },
  // The walk recurses, so the depth stays well inside the call stack.
  maxNestingDepth: count(100, 1000),
  maxRowBytes: size('64Mi'),
  maxColumns: count(10_000),
  maxTables: count(1000),
};

export const SETTING_RULES: Readonly<Record<string, Rule>> = Object.fromEntries(Object.entries(SETTINGS).map(([name, { rule }]) => [name, rule]));

function fromEnvironment(name: string, { rule }: Setting): unknown {
  const variable = `MILLRACE_${name.replace(/[A-Z]/g, '_$&').toUpperCase()}`;
  const text = process.env[variable];
  if (!text) return undefined;
  const value = [text, Number(text), text === 'false' ? false : text].find((reading) => rule.accepts(reading));
  if (value === undefined) throw new PipelineError('INVALID_OPTION', `The environment variable ${variable} must be ${rule.expected}, not "${text}".`);
  return value;
}

export function resolveSettings(options: SettingOptions = {}): Settings {
  checkOptions('Settings', options, SETTING_RULES);
  const entries = Object.entries(SETTINGS).map(([name, setting]) => {
    const value = fromEnvironment(name, setting) ?? options[name as keyof Settings] ?? setting.fallback;
    return [name, setting.measure ? setting.measure(value) : value];
  });
  return Object.fromEntries(entries) as Settings;
}
