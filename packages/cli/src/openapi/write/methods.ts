// Writes the resource or the transformer for one table.
import { NameRegistry, splitWords, toCamelCase } from '../names.js';
import { PLACEHOLDER } from '../paths.js';
import { isSwitchedOff, listKeyColumns, type ProjectPlan, type TablePlan } from '../plan/types.js';
import { isObject } from '../read/shapes.js';
import { literalCode, objectCode, renderCode, surround, type Code } from './layout.js';
import type { RowTypes } from './row-types.js';
import { quote, renderComment, takeFirstSentence } from './text.js';
import { headersCode, optionalObject, valueCode } from './values.js';

/** Covers rows that commit late, an API whose "since" is exclusive, and clocks that differ a little. */
const CURSOR_LAG = '10m';
const CHILD_CONCURRENCY = 4;
const CURSOR_NOTE = 'A later run asks only for the rows that changed, so a deleted row stays until a refresh.';
/** JavaScript's keywords, and the names that a method uses itself. */
const TAKEN_VARIABLE = new RegExp(
  '^(?:arguments|await|break|case|catch|class|const|continue|debugger|default|delete|do|else|enum|eval|export|' +
    'extends|false|finally|for|function|if|implements|import|in|instanceof|interface|let|new|null|package|private|' +
    'protected|public|return|static|super|switch|this|throw|true|try|typeof|var|void|while|with|yield|' +
    'rows?|value|incremental)$',
);

function nameParentVariable({ parent }: TablePlan): string {
  const name = toCamelCase(parent?.noun ?? []);
  return TAKEN_VARIABLE.test(name) ? 'parent' : name;
}

function renderDecorator(table: TablePlan): string[] {
  const { parent, cursor, columns } = table;
  const key = listKeyColumns(table);
  // A transformer without a disposition follows its parent.
  const snapshot = parent ? undefined : quote('replace');
  const options = objectCode([
    ['from', parent && quote(parent.method)],
    ['concurrency', parent && String(CHILD_CONCURRENCY)],
    ['selected', isSwitchedOff(table) ? 'false' : undefined],
    ['writeDisposition', cursor ? quote('merge') : snapshot],
    ['primaryKey', key.length === 0 ? undefined : literalCode(key.length === 1 ? key[0] : key)],
    ['incremental', cursor && literalCode({ cursor: cursor.field, lag: CURSOR_LAG })],
    ['columns', optionalObject([...columns].map(([path, column]) => [path, literalCode(column)]))],
  ]);
  return renderCode(surround(parent ? '@transformer(' : '@resource(', options, ')'), '  ');
}

/** The client takes only letters, digits and `_` in a placeholder. */
function renamePlaceholders({ pathParams }: TablePlan): (name: string) => string {
  const names = [...pathParams.keys()];
  const isPlain = (name: string): boolean => /^\w+$/.test(name);
  const registry = new NameRegistry(names.filter(isPlain));
  const renamed = new Map(
    names.filter((name) => !isPlain(name)).map((name) => [name, registry.claim(toCamelCase(splitWords(name)))]),
  );
  return (name) => renamed.get(name) ?? name;
}

function requestCode(table: TablePlan, rowType: string, plan: ProjectPlan): Code {
  const { list, cursor, paging, allowStatus } = table;
  const variable = nameParentVariable(table);
  const rename = renamePlaceholders(table);
  const path = list.operation.path.replace(PLACEHOLDER, (_, name: string) => `{${rename(name)}}`);
  const pathParams = [...table.pathParams].map(
    ([name, origin]) => [rename(name), valueCode(origin, variable)] as const,
  );
  const params = [...table.params].map(([name, origin]) => [name, valueCode(origin, variable)] as const);
  const options = objectCode([
    ['pathParams', optionalObject(pathParams)],
    ['params', optionalObject(cursor ? [...params, [cursor.param, 'incremental.startValue']] : params)],
    ['headers', headersCode([...table.headers].filter(([name]) => !plan.headers.has(name)))],
    ['select', list.select.length > 0 ? quote(list.select.join('.')) : undefined],
    ['paginator', paging.paginator && literalCode(paging.paginator)],
    ['allowStatus', allowStatus.length > 0 ? literalCode(allowStatus) : undefined],
  ]);
  const call = `this.api.paginate<${rowType}>(${quote(path)}`;
  return options === '{}' ? `${call})` : surround(`${call}, `, options, ')');
}

function renderBody(table: TablePlan, request: Code): string[] {
  if (table.links.size === 0) return renderCode(surround('return ', request, ';'), '    ');
  const links = [...table.links].map(
    ([column, origin]) => [column, valueCode(origin, nameParentVariable(table))] as const,
  );
  const [argument, member] = isObject(table.list.row) ? ['row', '...row'] : ['value', 'value'];
  return [
    ...renderCode(surround('const rows = ', request, ';'), '    '),
    ...renderCode(surround(`return rows.map((${argument}) => (`, objectCode(links, member), '));'), '    '),
  ];
}

export function renderMethod(table: TablePlan, types: RowTypes, plan: ProjectPlan): string[] {
  const { method, parent, cursor, list } = table;
  const { given, loaded } = types.nameRows(table);
  const parameters = [
    ...(parent ? [`${nameParentVariable(table)}: ${types.nameRows(parent).loaded}`] : []),
    ...(cursor ? ['{ incremental }: ResourceContext<string | undefined>'] : []),
  ];
  const summary = takeFirstSentence(list.operation.summary).replace(/(?<=[\w)])$/, '.');
  return [
    ...renderComment([summary, cursor ? CURSOR_NOTE : '', ...table.notes], '  '),
    ...renderDecorator(table),
    ...renderCode({ open: `${method}(`, items: parameters, close: `): Flow<${loaded}> {` }, '  '),
    ...renderBody(table, requestCode(table, given, plan)),
    '  }',
  ];
}
