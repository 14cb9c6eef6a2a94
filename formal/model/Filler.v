(* SPDX-License-Identifier: MIT OR GPL-2.0-only *)
(* The fillers at both ends under exchanges, and their tenants (fill.c, deliver.c, door.c). *)
From Pacer.model Require Export Exchanges Marks.

(* For each end of a flow: when its application was handed the peer's stream, up to which mark. *)
Definition history := side -> N -> list (N * N).

(* What applications have done by some time. It may depend in any way on what they were given. *)
Record tenants := {
  written : side -> N -> N -> history -> N; (* end, flow, time: a mark *)
  indicated : N -> N -> N -> history -> N (* flow, exchange, time: a class, or 0 *)
}.

Record outgoing := {
  filled : N;
  frames : N -> N -> N; (* part, slot: where its frame ends *)
  sealed : N (* the last part that was, counting from 1 *)
}.
Record incoming := { got : N -> N (* by part *); held : N; given : list (N * N) }.
Record stream := { out : outgoing; inc : incoming }.

Definition new_stream :=
  Build_stream (Build_outgoing 0 (fun _ _ => 0) 0) (Build_incoming (fun _ => 0) 0 []).

Definition stream_at := lookup new_stream.
Definition history_of (z : table stream) : history := fun s f => given (inc (stream_at z s f)).
Definition latest (l : list (N * N)) := snd (hd (0, 0) l).

Definition more_bytes filled written := connected filled + 2 <=? written.

(* The class was named after the part had been sized. *)
Definition misclassed T f now h (class : option (N * N)) :=
  match class with
  | Some (k, id) => let named := indicated T f k now h in negb (named =? 0) && negb (named =? id)
  | None => false
  end.

Definition sized k (class : option (N * N)) :=
  match k, class with (Reply | Late), Some _ => true | _, _ => false end.

(* A part takes no more bytes once it is in the wrong class or, if it has one, has been padded. *)
Definition fill_slot payload written (wrong sized : bool) part slot o :=
  let shut := wrong || (sealed o =? part + 1) in
  let m := fill payload (filled o)
             (if shut && more_bytes (filled o) written then filled o else written) in
  let padded := m <? connected (filled o) + 2 * payload in
  Build_outgoing m (put2 (frames o) part slot m)
    (if shut || sized && padded then part + 1 else sealed o).

Definition take part m i :=
  Build_incoming (put (got i) part (N.max (got i part) m)) (held i) (given i).
Definition hold part i := Build_incoming (got i) (N.max (held i) (got i part)) (given i).
Definition hand now i := Build_incoming (got i) (held i) ((now, held i) :: given i).

Definition receive z s f (change : incoming -> incoming) :=
  let y := stream_at z s f in store z s f (Build_stream (out y) (change (inc y))).

Definition fillers (c : schedule) (T : tenants) : filler handoff question (table stream) := {|
  empty := [];
  tell h z :=
    match h with
    | Fill now s f part slot k class =>
        let y := stream_at z s f in
        let m := written T s f now (history_of z) in
        let wrong := misclassed T f now (history_of z) class in
        store z s f
          (Build_stream (fill_slot (payload c) m wrong (sized k class) part slot (out y)) (inc y))
    | Take s f part slot =>
        receive z s f (take part (frames (out (stream_at z (peer s) f)) part slot))
    | Hold s f part => receive z s f (hold part)
    | Hand now s f => receive z s f (hand now)
    end;
  answer q z :=
    match q with
    | Class now f k => indicated T f k now (history_of z)
    | New now f => N.b2n (0 <? written T Client f now (history_of z))
    | Pending now s f =>
        N.b2n (connected (filled (out (stream_at z s f))) <? written T s f now (history_of z))
    | Overdue now f parts =>
        let o := out (stream_at z Server f) in
        N.b2n ((sealed o =? parts) && more_bytes (filled o) (written T Server f now (history_of z)))
    | Finished f =>
        let y := stream_at z Client f in
        N.b2n (has_fin (filled (out y)) && has_fin (latest (given (inc y))))
    end
|}.
