import { keyList, PipelineError, type Schema, type WriteRules } from '@millrace/core';
import { countRows, type PackageWrite, type Part } from '../packages/manifest.js';
import { Evolution, type EvolutionContext } from '../schema/evolution.js';
import { schemaOf, type Scope, type Slot, type Table } from '../schema/layout.js';
import { isContainer, placeValue } from '../schema/placement.js';
import { tryFastPath } from './fast-path.js';
import { layoutOf } from './layout-rules.js';
import type { PackageFiles } from './package-files.js';
import { RowWalk } from './row-walk.js';
import { TableFiles } from './table-files.js';

/** Rows that DuckDB split into tables, root first. Their ids count from 0. */
export interface Piece {
  readonly table: Table;
  readonly part: Part;
  /** How many ids it uses: its rows, before a cursor took any out. */
  readonly ids: number;
}

/** What one load writes to a root table and its nested tables. */
export class RootOutput {
  readonly evolution: Evolution;
  readonly walk: RowWalk;
  private readonly tableFiles = new Map<Table, TableFiles>();

  constructor(
    name: string,
    private readonly stored: Schema | undefined,
    context: EvolutionContext,
    readonly files: PackageFiles,
  ) {
    this.evolution = new Evolution(name, stored, context);
    this.walk = new RowWalk(this.evolution);
  }

  async flush(): Promise<void> {
    for (const table of this.evolution.tables) await this.filesOf(table).flush();
    this.walk.bufferedBytes = 0;
  }

  /** Puts pieces after all the rows written so far. */
  async addPieces(pieces: readonly Piece[]): Promise<void> {
    await this.seal();
    const root = pieces[0]?.table;
    for (const { table, part } of pieces) {
      if (part.rows === 0) await this.files.discard([part]);
      else
        this.filesOf(table).parts.push({
          ...part,
          firstIds: [table.firstId, table.parent?.firstId ?? 0, root!.firstId],
        });
    }
    for (const { table, ids } of pieces) table.firstId += ids;
  }

  /** Gives `undefined` when there is no such table and the load makes none. */
  async finish(): Promise<PackageWrite | undefined> {
    await this.seal();
    await this.addEmptyColumns();
    const { tables } = this.evolution;
    if (tables.length === 0) return undefined;
    const parts = tables.map((table) => this.filesOf(table).parts);
    const hasRows = countRows(parts[0]!) > 0;
    const layout = layoutOf(this.evolution, hasRows, (path) => this.rootSlotOf(path)?.column);
    // A table made now, without its layout, might have to keep that.
    if (!layout && !this.stored) return undefined;
    return {
      ...this.rules(hasRows),
      ...layout,
      ...this.fileLimits(),
      schema: schemaOf(tables),
      base: this.stored,
      parts,
    };
  }

  async settle(): Promise<void> {
    await Promise.all([...this.tableFiles.values()].map((files) => files.settle()));
  }

  /** The slot whose column, in the root table, holds a declared path. */
  rootSlotOf(path: string): Slot | undefined {
    const slots = [...(this.evolution.tables[0]?.scope.allSlots() ?? [])];
    return slots.find(
      ({ column, scope, declarations }) =>
        column && !scope.table.parent && declarations.some((declaration) => declaration.path === path),
    );
  }

  /** Hands each table's sealed files to `move`, which gives the parts that take their place. */
  async moveFiles(move: (table: Table, parts: readonly Part[]) => Promise<Part[]>): Promise<void> {
    for (const [table, files] of this.tableFiles) {
      await files.seal();
      files.parts = await move(table, files.parts);
    }
  }

  private async seal(): Promise<void> {
    await this.flush();
    for (const files of this.tableFiles.values()) await files.seal();
  }

  private filesOf(table: Table): TableFiles {
    if (!this.tableFiles.has(table))
      this.tableFiles.set(table, new TableFiles(table, this.files, this.evolution.context.settings));
    return this.tableFiles.get(table)!;
  }

  /** Declared columns, and those that a typed source lists, exist without a value too, unless a contract forbids it. */
  private async addEmptyColumns(): Promise<void> {
    const { evolution } = this;
    for (const [slot, { type, level }] of this.walk.unfilled) {
      if (!isContainer(type) || !(slot.inner ?? slot.items ?? slot.column))
        await tryFastPath(evolution, () => placeValue(evolution, slot, type, level));
    }
    for (const declaration of evolution.declarations.filter(({ type }) => type)) {
      await tryFastPath(evolution, () => {
        const bound = [...evolution.root().scope.allSlots()].find(({ declarations }) =>
          declarations.includes(declaration),
        );
        evolution.columnFor(
          bound ?? this.slotAt(evolution.root().scope, declaration.path.split('.')),
          declaration.type,
        );
      });
    }
  }

  private slotAt(scope: Scope, [step, ...rest]: string[]): Slot {
    const slot = this.evolution.slotFor(scope, step!);
    return rest.length === 0 ? slot : this.slotAt(slot.items?.scope ?? this.evolution.innerOf(slot), rest);
  }

  private fileLimits(): Pick<WriteRules, 'fileLimits'> {
    const { options, settings } = this.evolution.context;
    const own = (['fileMaxBytes', 'loaderFileSize'] as const).filter((name) => options[name] !== undefined);
    return own.length > 0 ? { fileLimits: Object.fromEntries(own.map((name) => [name, settings[name]])) } : {};
  }

  private rules(hasRows: boolean): WriteRules {
    const { options, truncates } = this.evolution.context;
    const { writeDisposition = 'append' } = options;
    const unkeyed = { truncate: truncates, primaryKey: [], mergeKey: [], hardDelete: [] };
    if (writeDisposition === 'append' || writeDisposition === 'replace')
      return { ...unkeyed, disposition: writeDisposition };
    // With no rows there is nothing to match. Only a whole snapshot says something by being empty.
    if (!hasRows)
      return {
        ...unkeyed,
        disposition: writeDisposition === 'scd2' && keyList(options.mergeKey).length === 0 ? 'scd2' : 'append',
      };
    const keyColumn = (path: string): string => {
      const name = this.rootSlotOf(path)?.column?.name;
      if (name !== undefined) return name;
      throw new PipelineError(
        'INVALID_OPTION',
        `The key "${path}" is not a column of "${this.evolution.rootName}", since it lies inside a JSON column. Raise "maxTableNesting", or choose another key.`,
      );
    };
    const marked = this.evolution.declarations.flatMap((declaration) => {
      const slot = declaration.dedupSort || declaration.hardDelete ? this.rootSlotOf(declaration.path) : undefined;
      return slot ? { ...declaration, columns: [slot.column!, ...slot.variants].map(({ name }) => name) } : [];
    });
    const sort = marked.find(({ dedupSort }) => dedupSort);
    return {
      disposition: writeDisposition,
      truncate: truncates,
      primaryKey: keyList(options.primaryKey).map(keyColumn),
      mergeKey: keyList(options.mergeKey).map(keyColumn),
      dedupSort: sort && { column: sort.columns[0]!, order: sort.dedupSort! },
      hardDelete: marked.flatMap(({ hardDelete, columns }) => (hardDelete ? columns : [])),
    };
  }
}
