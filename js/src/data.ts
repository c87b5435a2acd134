// What inplace_magic/view/payload.py, rows.py, memory_map.py and backward/ send.

export interface Line {
  file: number;
  line: number;
}

export type State = [
  address: string | null,
  objectId: string,
  version: number | null,
  gradFn: string | null,
  requiresGrad: boolean,
  shape: number[] | null,
  memory: number | null,
  values: string | null,
];

export interface Row {
  name: string;
  kind: "created" | "rebound" | "written" | "adjusted" | "deleted" | "more" | "flagged";
  flag?: string; // what a finding says of it
  via?: string;
  scope?: string;
  before?: State;
  after?: State;
  type?: string;
  strip?: string;
  changed?: number[];
  // A row that stands for many tensors has these instead.
  count?: number;
  examples?: string[];
  rise?: string;
}

export interface Step extends Line {
  end: number;
  depth: number;
  function: string | null;
  turns: number[];
  writes: number;
  rows: Row[];
}

/** `cells` is a strip, as in `Row`. */
export type Pointer = [
  name: string,
  scope: string | null,
  shape: number[] | null,
  version: number | null,
  cells: string,
  isWhole: boolean,
];

export interface Storage {
  /** Its letter. */
  key: number;
  address: string | null;
  version: number | null;
  size: string;
  values: string[] | null;
  names: Pointer[];
}

/** A model, an optimizer or a long container. */
export interface Holder {
  key: string;
  className: string;
  holders: [name: string, scope: string | null][];
}

export type Write = [step: number, label: string];

export interface Memory {
  rows: (Storage | Holder)[];
  /** By step: indexes into `rows`. Null for a step that was not kept in full. */
  steps: (number[] | null)[];
  /** The steps whose map had no room for some rows or names. */
  partial: number[];
  writes: [key: number | string, writes: Write[]][];
  hasAllSteps: boolean;
}

export interface Mark extends Line {
  role: string;
  source: string;
  remark: string;
  step: number | null;
  node: number | null;
  library: { path: string; line: number; source: string } | null;
}

export interface EditedCell {
  label: string;
  isOwn: boolean;
  before: string;
  after: string;
  /** `after` without the magic's line. */
  body: string;
}

export interface Fix {
  /** The positions of its finding and of itself. */
  id: [number, number];
  cells: EditedCell[];
  files: string[];
  failed: boolean;
  description: string;
  diff: string;
  cell: string;
  verified: boolean;
  differences: string[];
  nextSteps: string[];
  reason: string;
}

export interface Finding {
  kind: string;
  severity: "error" | "warning" | "note";
  headline: string;
  count: number;
  marks: Mark[];
  where: string;
  table: string[][];
  why: string;
  suggestion: string;
  fixes: Fix[];
  /** Its repairs are those of a finding above. */
  repeatsFixes: boolean;
}

export interface Box {
  from: number;
  steps: number[];
  title: string | null;
  repeats: number;
  opens: string | null;
  opensLabel: string;
  inside: string[];
  names: string[];
  marked: number[];
}

export interface Figure {
  shape?: number[];
  values?: string;
  norm?: string;
  flag?: "NaN" | "infinite" | "all zeros";
}

export interface Entry {
  role: "in" | "saved" | "out" | ".grad";
  name: string;
  figure: Figure;
  note: string;
  before?: Figure;
  right?: Figure;
  difference?: string;
  is_wrong?: true;
  to?: number;
  /** Equal for the gradients that are added up, and for their sum. */
  inlet?: number;
}

export interface Run {
  number: number;
  name: string;
  made: (Line & { turns: number[] }) | null;
  state: "raised" | "wrong" | "tainted" | null;
  verdict: string | null;
  rule: string | null;
  entries: Entry[];
}

/** `runs` may be only part of a long pass. */
export interface Pass {
  length: number;
  omitted: number;
  runs: Run[];
}

/** Boxes' ids: `homes` by run, and `targets` by an entry's `to`. `totals` is by folded box. */
export interface Route {
  homes: (number | null)[];
  targets: Record<number, number>;
  totals: Record<string, { nodes: number; entries: Entry[] }>;
}

export interface Graph {
  boxes: Record<string, Box>;
  frames: Record<string, string>;
  routes: Record<number, Route>;
  problem: string | null;
}

export interface Profile {
  label: string;
  cost: string;
  peaks: [line: number, bytes: number, text: string][];
}

export interface Advice {
  rows: (Line & { name: string; op: string; verdict: string; saves: string; reason: string })[];
  remark: string;
  profiles: Profile[];
}

export interface Data {
  summary: string;
  isNotebook: boolean;
  /** What the reader calls that limit. */
  maxNodes: string;
  isComplete: boolean;
  isAllClear: boolean;
  unchecked: string[];
  remarks: string[];
  findings: Finding[];
  sources: { label: string; lines: [number, string][] }[];
  steps: Step[];
  memory: Memory;
  passes: Record<number, Pass>;
  start: number;
  graph: Graph;
  advice: Advice | null;
}
