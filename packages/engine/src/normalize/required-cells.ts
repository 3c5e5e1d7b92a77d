import type { ColumnDeclaration } from './schema/declarations.js';
import type { SchemaEvolution } from './schema/evolution.js';
import type { BufferedColumn, FieldNode, BufferedTable } from './schema/buffered-tables.js';
import { RowProblem } from './values/plain-values.js';

/** A field of the root table, with the column that it has. */
interface RootField {
  readonly field: FieldNode;
  readonly column: BufferedColumn;
}

/** A required value, and the fields that hold it. It has several if its spellings have columns of their own. */
interface RequiredValue {
  readonly declaration: ColumnDeclaration;
  readonly fields: readonly RootField[];
}

function hasValue({ field, column }: RootField, row: number): boolean {
  if (field.inner !== undefined || field.items !== undefined) return true;
  return column.buffer.isValid(row) || field.variants.some(({ buffer }) => buffer.isValid(row));
}

/**
 * A row can have a required value and still leave its column null: a contract discarded it, or it came in a spelling
 * that has a column of its own. A null key would never match, so its row would be added again in every run.
 */
export class RequiredCells {
  private values: readonly RequiredValue[] = [];
  /** The version of the schema that `values` were found in. */
  private version = -1;
  /** The column that each key's values have been going to. */
  private readonly keyColumns = new Map<ColumnDeclaration, BufferedColumn>();

  constructor(private readonly evolution: SchemaEvolution) {
    this.keep();
  }

  /** Checks the row that was just written. */
  check(root: BufferedTable): void {
    const row = root.rows - 1;
    this.findFields();
    for (const { declaration, fields } of this.values) {
      const first = fields[0];
      if (!first) continue;
      const column = this.keyColumns.get(declaration) ?? first.column;
      const isFilled = declaration.isKey
        ? column === first.column && column.buffer.isValid(row)
        : fields.some((field) => hasValue(field, row));
      if (isFilled) continue;
      throw new RowProblem(
        `"${declaration.path}" must have a value, but would not fill the column "${column.name}": ` +
          'the schemaContract discards its value, or the row has the key in a spelling that goes to another column.',
      );
    }
  }

  /** Call it once a row has been kept. From then on, its keys' columns are the ones that keys must fill. */
  keep(): void {
    this.findFields();
    for (const { declaration, fields } of this.values) {
      if (declaration.isKey && fields[0] && !this.keyColumns.has(declaration))
        this.keyColumns.set(declaration, fields[0].column);
    }
  }

  private findFields(): void {
    const { version, requiredDeclarations, tables } = this.evolution;
    if (version === this.version) return;
    const allFields = [...(tables[0]?.object.allFields() ?? [])];
    const rootFields = allFields.flatMap((field) =>
      field.column && field.isInRoot ? { field, column: field.column } : [],
    );
    this.values = requiredDeclarations.map((declaration) => ({
      declaration,
      fields: rootFields.filter(({ field }) => field.declarations.includes(declaration)),
    }));
    this.version = version;
  }
}
