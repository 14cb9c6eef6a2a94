(* SPDX-License-Identifier: MIT OR GPL-2.0-only *)
(*
 * What it is for a load to fit its class. It is said in turns, cells and the applications' own
 * delays. No word of it is about the network.
 *)
From Pacer.model Require Export Visits.

(* The turn after another, if nobody wants more than the class gives. *)
Definition as_planned c (class : N -> N) k :=
  match sender k, next k with
  | Server, Some p => told k p
  | Server, None => idling c k
  | Client, _ =>
      match rounds_after c k (class (turn k)) with
      | r :: later => listed k r later
      | [] => ending c k
      end
  end.

(* The turns of a visit, and then of the idle rounds that follow it for ever. *)
Inductive planned c class : course -> Prop :=
| first_turn : planned c class (opening c (at_turn (start 0)))
| later_turn k : planned c class k -> planned c class (as_planned c class k).

(* How far the load needs each end to have sent each flow before a turn: a mark. *)
Definition load := N -> side -> N -> N.

Definition sent_before (L : load) j z := forall s f, L j s f <= filled z s f.

(* Slots, each given to a flow, that take a sender's flows from some marks to others. *)
Definition enough c (slots : list N) (from to : N -> N) :=
  forall f, from f < to f ->
    In f slots /\ to f <= connected (from f) + 2 * payload c * N.of_nat (count_occ N.eq_dec slots f).

Record fits_turn c T (L : load) k : Prop := {
  (* The turn has cells for what the load needs of it. *)
  has_cells : exists slots, N.of_nat (length slots) <= cells (this k) /\
    enough c slots (L (turn k) (sender k)) (L (turn k + 1) (sender k));
  listener_needs_none : forall f, L (turn k + 1) (peer (sender k)) f = L (turn k) (peer (sender k)) f;

  (* An application that has been given all before the turn writes its share within the pause. *)
  is_prompt : forall z now f, let s := sender k in
    sent_before L (turn k) z -> awaited z s = [] -> heard z s + pause (this k) <= now ->
    filled z s f < L (turn k + 1) s f ->
    pending T z now s f = true /\ L (turn k + 1) s f <= written T s f now z /\
    In f (count_to (connections T));

  (* No flow runs ahead while another is behind. With one connection, that is no condition. *)
  shares : forall z now f g, let s := sender k in
    sent_before L (turn k) z -> filled z s g < L (turn k + 1) s g ->
    pending T z now s f = true -> filled z s f < L (turn k + 1) s f;

  (* Once no round is left there is only small talk, at any times at all. *)
  is_over : rounds k = [] -> next k = None -> forall z now s f,
    sent_before L (turn k + 1) z -> wants c T z now s f = false
}.

Definition fits c class T :=
  (forall j, named T j = class j) /\
  exists L : load, (forall s f, L 1 s f = if serves s then connected 0 else 0) /\
    forall k, planned c class k -> fits_turn c T L k.
