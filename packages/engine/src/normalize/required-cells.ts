import type { ColumnDeclaration } from './schema/declarations.js';
import type { SchemaEvolution } from './schema/evolution.js';
import type { BufferedColumn, FieldNode, BufferedTable } from './schema/buffered-tables.js';
import { RowProblem } from './values/plain-values.js';

interface Binding {
  readonly declaration: ColumnDeclaration;
  /** Those of the root table that hold its values. */
  readonly slots: readonly FieldNode[];
}

/**
 * A row can have a required value and still leave its column null: a contract discarded it, or it came in a spelling
 * that has a column of its own. A null key would never match, so its row would be added again in every run.
 */
export class RequiredCells {
  private bindings: readonly Binding[] = [];
  private version = -1;
  /** Where each key's values have been going. */
  private readonly keyColumns = new Map<ColumnDeclaration, BufferedColumn>();

  constructor(private readonly evolution: SchemaEvolution) {
    this.keep();
  }

  /** For the row just written. */
  check(root: BufferedTable): void {
    const row = root.rows - 1;
    this.bind();
    for (const { declaration, slots } of this.bindings) {
      if (slots.length === 0) continue;
      const column = this.keyColumns.get(declaration) ?? slots[0]!.column!;
      const isFilled = declaration.isKey
        ? column === slots[0]!.column && column.buffer.isValid(row)
        : slots.some(
            (slot) =>
              slot.inner !== undefined ||
              slot.items !== undefined ||
              [slot.column!, ...slot.variants].some(({ buffer }) => buffer.isValid(row)),
          );
      if (isFilled) continue;
      const cause =
        'the schemaContract discards its value, or the row has the key in a spelling that goes to another column';
      throw new RowProblem(
        `"${declaration.path}" must have a value, but would not fill the column "${column.name}": ${cause}.`,
      );
    }
  }

  /** Once a row has stayed. */
  keep(): void {
    this.bind();
    for (const { declaration, slots } of this.bindings)
      if (declaration.isKey && slots[0] && !this.keyColumns.has(declaration))
        this.keyColumns.set(declaration, slots[0].column!);
  }

  private bind(): void {
    const { version, requiredDeclarations: required, tables } = this.evolution;
    if (version === this.version) return;
    const slots = [...(tables[0]?.object.allFields() ?? [])].filter(
      ({ column, object: scope }) => column && !scope.table.parent,
    );
    this.bindings = required.map((declaration) => ({
      declaration,
      slots: slots.filter(({ declarations }) => declarations.includes(declaration)),
    }));
    this.version = version;
  }
}
