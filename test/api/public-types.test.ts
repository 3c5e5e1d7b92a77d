// The author of a connector must be able to name every type that the contract mentions.
import { readFileSync } from 'node:fs';
import { dirname, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));
const DECLARATION = /^(?:export )?(?:declare )?(?:abstract )?(interface|type|class|function|const) (\w+)/;

interface Declared {
  readonly name: string;
  readonly file: string;
  readonly isType: boolean;
  readonly text: string;
}

/** The top-level statements of a declaration file, without comments. */
function readStatements(file: string): string[] {
  const text = readFileSync(file, 'utf8').replace(/\/\*[^]*?\*\//g, '');
  return text.split(/^(?=[a-z])/m).map((statement) => statement.trim());
}

const resolveModule = (file: string, specifier: string) => resolve(dirname(file), specifier.replace(/\.js$/, '.d.ts'));

/** The names in an import or export statement: as this file has them, and as the other module does. */
function listBindings(statement: string): [local: string, foreign: string][] {
  const items = /\{([^}]*)\}/.exec(statement)?.[1].split(',') ?? [];
  return items.flatMap((item) => {
    const [foreign, local = foreign] = item
      .replace(/^\s*type /, '')
      .trim()
      .split(' as ');
    return foreign ? [[local, foreign]] : [];
  });
}

const scopes = new Map<string, { exported: Map<string, Declared>; visible: Map<string, Declared> }>();

/** What a file exports, and what it can name. Modules of other packages are left out. */
function readScope(file: string) {
  if (scopes.has(file)) return scopes.get(file);
  const scope = { exported: new Map<string, Declared>(), visible: new Map<string, Declared>() };
  scopes.set(file, scope);
  const statements = readStatements(file);
  for (const text of statements) {
    const [, kind, name] = DECLARATION.exec(text) ?? [];
    if (!name) continue;
    // Overloads are several statements with one name.
    const earlier = scope.visible.get(name)?.text ?? '';
    const declared = { name, file, isType: kind !== 'function' && kind !== 'const', text: earlier + text };
    scope.visible.set(name, declared);
    if (text.startsWith('export')) scope.exported.set(name, declared);
  }
  for (const text of statements.filter((statement) => statement.startsWith('export'))) link(file, text, scope.exported);
  return scope;
}

function link(file: string, statement: string, into: Map<string, Declared>): void {
  const specifier = /^(?:import|export) (?:type )?(?:\*|\{[^}]*\}) from ['"](\.[^'"]+)/.exec(statement)?.[1];
  if (!specifier) return;
  const { exported } = readScope(resolveModule(file, specifier));
  if (/^export (?:type )?\*/.test(statement)) for (const [name, declared] of exported) into.set(name, declared);
  for (const [local, foreign] of listBindings(statement))
    if (exported.has(foreign)) into.set(local, exported.get(foreign));
}

function findMentionedTypes({ file, text }: Declared): Declared[] {
  const visible = new Map(readScope(file).visible);
  for (const statement of readStatements(file)) if (statement.startsWith('import')) link(file, statement, visible);
  const words = new Set(text.replace(/'[^']*'|"[^"]*"/g, '').match(/(?<![\w.])[A-Z]\w*/g));
  return [...words].flatMap((word) => (visible.get(word)?.isType ? visible.get(word) : []));
}

/** What an entry of package.json exports. */
const readEntry = (path: string) => [...readScope(resolve(ROOT, path)).exported.values()];

/** Such as `PathOf<Row>`. These only compute a type for an argument, so nobody needs to name them. */
const isTypeFunction = ({ text }: Declared) => /^(?:export )?type \w+</.test(text);

test('every type that millrace/connector mentions, directly or through another, is exported by some entry', () => {
  const { exports } = JSON.parse(readFileSync(resolve(ROOT, 'package.json'), 'utf8'));
  const entries = Object.values<{ types?: string }>(exports).flatMap(({ types }) => types ?? []);
  const exported = new Set(entries.flatMap(readEntry));
  const reached = new Set(readEntry(exports['./connector'].types));
  const unexported: string[] = [];
  for (const declared of reached) {
    // The signatures of `Flow.pipe` are inference machinery of the same kind.
    if (['Flow', 'Reader'].includes(declared.name)) continue;
    for (const mentioned of findMentionedTypes(declared)) {
      if (exported.has(mentioned)) reached.add(mentioned);
      else if (!isTypeFunction(mentioned)) unexported.push(`${declared.name} mentions ${mentioned.name}`);
    }
  }
  // The entry does not export the second, so finding it shows that mentions are followed.
  expect([...reached].map(({ name }) => name)).toEqual(expect.arrayContaining(['SqlDialect', 'WriteDisposition']));
  expect(unexported).toEqual([]);
});
