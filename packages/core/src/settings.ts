import { availableParallelism, totalmem } from 'node:os';
import { checkOptions, oneOf, rules, wholeNumber, type OptionRule } from './check.js';
import { readContainer } from './container.js';
import { PipelineError } from './errors.js';
import { parseBytes, parseDuration } from './quantities.js';

/** The settings that a source or a resource can also have. */
export interface ResourceSettingOptions {
  /** Rows buffered before a flush; fewer when rows are wide. Default 50,000. */
  pageSize?: number;
  /** Resources read at once, and pages read at once before `.parallelize()`. Default 5. */
  extractParallelism?: number;
  /** Rows in a load file. No limit by default. */
  loaderFileSize?: number;
  /** Bytes in a load file. Default `'128Mi'`. */
  fileMaxBytes?: number | string;
}

/** Each can also be set in the environment, which wins: `fileMaxBytes` is `MILLRACE_FILE_MAX_BYTES`. */
export interface SettingOptions extends ResourceSettingOptions {
  /** Presets for the other settings. Default `'balanced'`. */
  profile?: 'balanced' | 'resource' | 'time';
  /** Threads that work at once, DuckDB's included. Default: the container's quota, else the cores. */
  cpuLimit?: number;
  /** Threads that check, cast and unnest files. Default: `cpuLimit`. */
  normalizeWorkers?: number;
  /** Threads that load into the destination. Default: `cpuLimit`. */
  loadWorkers?: number;
  /** For the whole process. Default: 75% of the container's limit, and at most `'1Gi'`. */
  memoryLimit?: number | string;
  /** Bytes in the working folder. No limit by default. */
  storageLimit?: number | string;
  /** Free bytes that the working folder needs for a run to start. */
  storageRequest?: number | string;
  /** The scratch folder. Default `.millrace`. */
  workDir?: string;
  /** `false` stages all resources and commits them once. */
  chunkedLoad?: boolean;
  /** How long load records and traces stay. Default `'30d'`. */
  retention?: string;
  /** `'direct'` keeps source names. Default `'snake_case'`. */
  naming?: 'snake_case' | 'direct';
  /** What goes to standard error. Default: `'bar'` on a terminal, else `'log'`. */
  progress?: 'bar' | 'log' | 'json' | false;
  /** Objects and lists inside one another in a row. Default 100. */
  maxNestingDepth?: number;
  /** Bytes in one row or line. Default: `'64Mi'`, or an eighteenth of a `memoryLimit` under `'1Gi'`. */
  maxRowBytes?: number | string;
  /** Columns in a table. Default 10,000. */
  maxColumns?: number;
  /** Tables from one resource. Default 1,000. */
  maxTables?: number;
}

/** Settings with their defaults applied. Sizes are bytes, `retention` is milliseconds, and no limit is `Infinity`. */
export interface Settings extends Readonly<Required<Omit<SettingOptions, 'retention'>>> {
  readonly fileMaxBytes: number;
  readonly maxRowBytes: number;
  readonly memoryLimit: number;
  readonly storageLimit: number;
  readonly storageRequest: number;
  readonly retention: number;
  /** For temporary files. In a run, it counts against `storageLimit` and is swept after a crash. */
  readonly scratchDir: string;
}

type SettingName = keyof SettingOptions;

interface Setting {
  readonly rule: OptionRule;
  /** Converts an accepted value, such as `'512Mi'`, to a number. */
  readonly measure?: (value: unknown) => number | undefined;
  /** dlt's name for it in the environment. */
  readonly alias?: string;
}

const MIB = 2 ** 20;
const DAY_MS = 86_400_000;
/** Node and DuckDB take about half of this before any data. */
const MIN_MEMORY = 256 * MIB;

const count: Setting = { rule: wholeNumber(1) };
function size(min: string = '1'): Setting {
  const minBytes = parseBytes(min);
  if (minBytes === undefined) throw new Error(`"${min}" is not a size.`);
  const atLeast = min === '1' ? '' : `, at least '${min}'`;
  return {
    rule: {
      expected: `a number of bytes or a quantity such as '512Mi'${atLeast}`,
      accepts: (value) => (parseBytes(value) ?? 0) >= minBytes,
    },
    measure: parseBytes,
  };
}

const SETTINGS: Readonly<Record<SettingName, Setting>> = {
  profile: { rule: oneOf('balanced', 'resource', 'time') },
  pageSize: count,
  extractParallelism: count,
  cpuLimit: count,
  normalizeWorkers: count,
  loadWorkers: { ...count, alias: 'LOAD__WORKERS' },
  loaderFileSize: count,
  fileMaxBytes: { ...size(), alias: 'DATA_WRITER__FILE_MAX_BYTES' },
  memoryLimit: size(`${MIN_MEMORY / MIB}Mi`),
  storageLimit: size('1Mi'),
  storageRequest: size(),
  workDir: { rule: rules.text },
  chunkedLoad: { rule: rules.flag },
  retention: {
    rule: { expected: "a duration such as '12h' or '30d'", accepts: (value) => (parseDuration(value) ?? 0) > 0 },
    measure: parseDuration,
  },
  naming: { rule: oneOf('snake_case', 'direct') },
  progress: { rule: oneOf('bar', 'log', 'json', false) },
  // The walk recurses, so the depth stays well inside the call stack.
  maxNestingDepth: { rule: wholeNumber(1, 1000) },
  maxRowBytes: size(),
  maxColumns: count,
  maxTables: count,
};

export const SETTING_RULES = Object.fromEntries(
  Object.entries(SETTINGS).map(([name, { rule }]) => [name, rule]),
) as Readonly<Record<SettingName, OptionRule>>;
export const RESOURCE_SETTINGS = [
  'pageSize',
  'extractParallelism',
  'loaderFileSize',
  'fileMaxBytes',
] as const satisfies readonly (keyof ResourceSettingOptions)[];

function fromEnvironment(name: string, { rule, alias }: Setting): unknown {
  const ownVariable = `MILLRACE_${name.replace(/[A-Z]/g, '_$&').toUpperCase()}`;
  const variable = alias && !process.env[ownVariable] ? alias : ownVariable;
  const text = process.env[variable];
  if (!text) return undefined;
  const flag = /^(?:true|false)$/i.test(text) ? text.toLowerCase() === 'true' : text;
  const value = [text, Number(text), flag].find((reading) => rule.accepts(reading));
  if (value !== undefined) return value;
  throw new PipelineError(
    'INVALID_OPTION',
    `"${name}" must be ${rule.expected}, but the environment variable ${variable} is "${text}".`,
  );
}

/** The named settings that the environment or the options give. */
function givenSettings(names: readonly SettingName[], options: SettingOptions): Partial<Settings> {
  return Object.fromEntries(
    names.flatMap((name) => {
      const setting = SETTINGS[name];
      const value = fromEnvironment(name, setting) ?? options[name];
      return value === undefined ? [] : [[name, setting.measure ? setting.measure(value) : value]];
    }),
  );
}

function defaultSettings(profile: Settings['profile'], givenCpus: number | undefined): Omit<Settings, 'scratchDir'> {
  const container = readContainer();
  const cpuLimit = givenCpus ?? (profile === 'resource' ? 1 : Math.ceil(container.cpuQuota ?? availableParallelism()));
  const preset = {
    balanced: { pageSize: 50_000, extractParallelism: 5, memory: 1024 * MIB },
    resource: { pageSize: 10_000, extractParallelism: 1, memory: 300 * MIB },
    time: { pageSize: 120_000, extractParallelism: 16, memory: 4096 * MIB },
  }[profile];
  return {
    profile,
    pageSize: preset.pageSize,
    extractParallelism: preset.extractParallelism,
    cpuLimit,
    normalizeWorkers: cpuLimit,
    loadWorkers: cpuLimit,
    loaderFileSize: Infinity,
    fileMaxBytes: 128 * MIB,
    memoryLimit: Math.max(
      MIN_MEMORY,
      Math.min(preset.memory, Math.floor((container.memoryBytes ?? totalmem()) * 0.75)),
    ),
    storageLimit: Infinity,
    storageRequest: 0,
    workDir: '.millrace',
    chunkedLoad: true,
    retention: 30 * DAY_MS,
    naming: 'snake_case',
    progress: process.stderr.isTTY ? 'bar' : 'log',
    maxNestingDepth: 100,
    maxRowBytes: 64 * MIB,
    maxColumns: 10_000,
    maxTables: 1000,
  };
}

/** A row is copied several times on its way, so a larger one would pass the budget before it could be refused. */
function chooseMaxRowBytes({ maxRowBytes, memoryLimit }: Pick<Settings, 'maxRowBytes' | 'memoryLimit'>): number {
  return memoryLimit >= 1024 * MIB ? maxRowBytes : Math.floor(memoryLimit / 18);
}

export function resolveSettings(options: SettingOptions = {}): Settings {
  checkOptions('Settings', options, SETTING_RULES);
  const given = givenSettings(Object.keys(SETTINGS) as SettingName[], options);
  const settings = { ...defaultSettings(given.profile ?? 'balanced', given.cpuLimit), ...given };
  const { cpuLimit, normalizeWorkers, loadWorkers } = settings;
  return {
    ...settings,
    scratchDir: settings.workDir,
    maxRowBytes: given.maxRowBytes ?? chooseMaxRowBytes(settings),
    normalizeWorkers: Math.min(normalizeWorkers, cpuLimit),
    loadWorkers: Math.min(loadWorkers, cpuLimit),
  };
}

/** The pipeline's settings with a resource's own on top. The environment still wins. */
export function resourceSettings(settings: Settings, options: ResourceSettingOptions): Settings {
  return { ...settings, ...givenSettings(RESOURCE_SETTINGS, options) };
}
