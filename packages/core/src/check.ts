import { closest, distance } from 'fastest-levenshtein';
import { inspect } from 'node:util';
import { PipelineError } from './errors.js';

/** What an option accepts. `expected` describes that for error messages. */
export interface OptionRule {
  readonly expected: string;
  accepts(value: unknown): boolean;
}

export const isRecord = (value: unknown): value is Record<string, unknown> =>
  typeof value === 'object' && value !== null && !Array.isArray(value);

export const rules = {
  text: { expected: 'a string that is not empty', accepts: (value) => typeof value === 'string' && value !== '' },
  flag: { expected: 'true or false', accepts: (value) => typeof value === 'boolean' },
  object: { expected: 'an object', accepts: isRecord },
  callable: { expected: 'a function', accepts: (value) => typeof value === 'function' },
} as const satisfies Record<string, OptionRule>;

export function wholeNumber(min: number, max: number = Infinity): OptionRule {
  return {
    expected: max === Infinity ? `a whole number, ${min} or more` : `a whole number from ${min} to ${max}`,
    accepts: (value) => typeof value === 'number' && Number.isInteger(value) && value >= min && value <= max,
  };
}

export function oneOf(...choices: readonly unknown[]): OptionRule {
  return {
    expected: `one of ${choices.map((choice) => inspect(choice)).join(', ')}`,
    accepts: (value) => choices.includes(value),
  };
}

export function either(...alternatives: readonly OptionRule[]): OptionRule {
  return {
    expected: alternatives.map((rule) => rule.expected).join(', or '),
    accepts: (value) => alternatives.some((rule) => rule.accepts(value)),
  };
}

export function listOf(item: OptionRule): OptionRule {
  return {
    expected: `a list in which each is ${item.expected}`,
    accepts: (value) => Array.isArray(value) && value.every((each) => item.accepts(each)),
  };
}

/** A sentence that proposes the nearest known name, or lists them all when none is near. */
export function suggest(name: string, known: readonly string[]): string {
  if (known.length === 0) return 'There are none.';
  const nearest = closest(name, known);
  const isNear = distance(name.toLowerCase(), nearest.toLowerCase()) <= Math.max(2, name.length / 2);
  return isNear ? `Did you mean "${nearest}"?` : `Choose from: ${known.join(', ')}.`;
}

/** Refuses unknown, missing and ill-formed options. `owner` starts the message, as in `readCsv()`. */
export function checkOptions(
  owner: string,
  options: unknown,
  allowed: Readonly<Record<string, OptionRule>>,
  required: readonly string[] = [],
): void {
  const refuse = (problem: string): PipelineError => new PipelineError('INVALID_OPTION', `${owner}: ${problem}`);
  if (!isRecord(options)) throw refuse(`the options must be an object, not ${describeOption(options)}.`);
  for (const [name, value] of Object.entries(options)) {
    const rule = Object.hasOwn(allowed, name) ? allowed[name] : undefined;
    if (!rule) throw refuse(`unknown option "${name}". ${suggest(name, Object.keys(allowed))}`);
    if (value !== undefined && !rule.accepts(value))
      throw refuse(`"${name}" must be ${rule.expected}, not ${describeOption(value)}.`);
  }
  const missing = required.find((name) => options[name] === undefined);
  if (missing) throw refuse(`"${missing}" is required. Give ${allowed[missing]?.expected}.`);
}

// Objects and URLs may hold credentials, so they are described and not shown.
function describeOption(value: unknown): string {
  if (Array.isArray(value)) return 'this list';
  if (isRecord(value)) return 'this object';
  return typeof value === 'string' && /:\/\/|:.*@/.test(value) ? 'a URL' : inspect(value, { maxStringLength: 60 });
}
