(* SPDX-License-Identifier: MIT OR GPL-2.0-only *)
(* Small systems that meet the paper's assumptions as printed, and leak; and one that is sound. *)
From Coq Require Import Arith Lia List Sorted.
From Pacer.paper Require Import Model Security.
Import ListNotations.

Lemma alike_refl {P} (q : events P) : alike q q.
Proof. intro. reflexivity. Qed.

(* Read for every Temax, (2) and (5) forbid all updates, which would make Theorem 3 empty. *)
Theorem printed_guests_queue_nothing S :
  assumption2 S -> assumption5 S (fun _ _ => True) ->
  forall Q M p s T Q' U M' p' s' f, FG S Q M p s T = (Q', U, M', p', s') -> U f = [].
Proof.
  intros A2 A5 Q M p s T Q' U M' p' s' f E1. destruct (U f) as [|u rest] eqn:Hu; [reflexivity|].
  destruct (FG S Q (Te u) p s T) as [[[[? U2] ?] ?] ?] eqn:E2.
  destruct (A2 _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ (alike_refl Q) eq_refl E1 E2) as (_ & H & _).
  specialize (H f). rewrite Hu in H. pose proof (A5 _ _ _ _ _ _ _ _ _ _ f I E2) as After.
  simpl in After. destruct After; [discriminate|]. injection H. lia.
Qed.

(*
 * A profile lists its updates, newest first. HyPace emits an event whose flow is the newest update
 * in force, and whose payload is the guest's secret. The guest's public state counts its steps, and
 * `script` says what it queues in each, and the Temax after that.
 *)
Definition toy (FE : events nat -> nat * bool -> time -> events nat * events nat * (nat * bool))
    (script : nat -> bool -> list (entry nat) * time) := {|
  flows := [0];
  epoch := 1;
  FE := FE;
  FG := fun _ _ (_ : nat) '(secret, step) _ =>
    ([], fun _ => fst (script step secret), snd (script step secret), Nat.b2n secret,
     (secret, S step));
  FuH := fun P e t => (e, t) :: P;
  FoH := fun p s => (p, [(0, p, hd 0 (concat s))]);
  restrict := fun P T => map fst (filter (fun v => snd v <=? T) P)
|}.

Definition on_script (script : nat -> bool -> list (entry nat) * time) (s : bool * nat) M :=
  M = match snd s with 0 => 0 | S step => snd (script step (fst s)) end.

(* Looks only at shapes: its public state says whether the last epoch had an event on flow 1. *)
Definition watcher (Q : events nat) (s : nat * bool) (_ : time) : events nat * events nat * _ :=
  ([], [], (fst s, existsb (fun x => snd x =? 1) (blank Q))).

(* Keeps a payload in private, and publishes it one step later. *)
Definition gossip (Q : events nat) (s : nat * bool) (_ : time) : events nat * events nat * _ :=
  ([], [], (match Q with (_, p, _) :: _ => p | [] => 0 end, fst s =? 1)).

Lemma watcher_is_discreet script : assumption1 (toy watcher script).
Proof.
  intros Q1 Q2 s1 s2 T ? ? ? ? ? ? H _ [= <- <- <-] [= <- <- <-].
  do 2 (split; [apply alike_refl|]). apply Bool.eq_true_iff_eq. simpl. rewrite !existsb_exists.
  split; intros (x & Hx & ?); exists x; now apply H in Hx.
Qed.

Definition silent (_ : nat) (_ : bool) : list (entry nat) * time := ([], 0).

(* The secret decides whether two updates come in one epoch or in two. *)
Definition two_updates step (secret : bool) : list (entry nat) * time :=
  (match step with
   | 0 => [{| Tu := 0; Eu := 1; Te := 2 |}; {| Tu := Nat.b2n secret; Eu := 2; Te := 9 |}]
   | _ => []
   end, 9).

(* Temax falls, so a second update overtakes the first, if that is still queued. *)
Definition falling step (secret : bool) : list (entry nat) * time :=
  match step with
  | 0 => ([{| Tu := 4 * Nat.b2n secret; Eu := 1; Te := 5 |}], 5)
  | 2 => ([{| Tu := 3; Eu := 2; Te := 4 |}], 4)
  | _ => ([], 0)
  end.

Ltac guest_step :=
  intros ? ? ? [[] [|[|[|?]]]] ? ? ? ? ? ? ? K [= <- <- <- <- <-]; cbv in K; subst; cbn;
  repeat constructor.

Ltac toy_assumptions :=
  let H := fresh in
  split; [|split; [|split; [|split; [|split; [|split; [|split]]]]]];
  [ intros ? ? ? ? ? ? [? ?] [? ?] ? ? ? ? ? ? ? ? ? ? ? _ H;
    intros [= <- <- <- <- <-] [= <- <- <- <- <-]; simpl in H; subst; split; [apply alike_refl|];
    match goal with |- context [S ?n] => now destruct n as [|[|[|?]]] end
  | guest_step | guest_step | guest_step
  | intros ? ? ? ? ?; simpl; now rewrite (proj2 (Nat.leb_gt _ _))
  | intros ? ? ? ?; reflexivity
  | guest_step
  | now intros ? ? ? [? ?] ? ? ? ? ? ? _ [= <- <- <- <- <-] ].

Ltac leaks_after n :=
  let H := fresh in
  intro H; now specialize (H (0, false) (false, 0) (true, 0) (fun _ => []) 0 0 n
                             eq_refl eq_refl eq_refl).

Theorem printed_loop_leaks : exists S sane,
  assumption1 S /\ assumptions2to7 S sane /\ temax_never_falls S sane /\
  ~ secure S sane (update_as_printed S).
Proof.
  exists (toy watcher two_updates), (on_script two_updates). split; [apply watcher_is_discreet|].
  split; [toy_assumptions|]. split; [guest_step|leaks_after 4].
Qed.

Theorem printed_assumption1_leaks : exists S sane,
  assumption1_as_printed S /\ assumptions2to7 S sane /\ temax_never_falls S sane /\
  ~ secure S sane (update S).
Proof.
  exists (toy gossip silent), (on_script silent). split.
  { intros ? ? ? ? ? ? ? ? ? ? ? _ <- [= <- <- <-] [= <- <- <-]. auto using alike_refl. }
  split; [toy_assumptions|]. split; [guest_step|leaks_after 3].
Qed.

Theorem falling_temax_leaks : exists S sane,
  assumption1 S /\ assumptions2to7 S sane /\ ~ secure S sane (update S).
Proof.
  exists (toy watcher falling), (on_script falling). split; [apply watcher_is_discreet|].
  split; [toy_assumptions|leaks_after 7].
Qed.

(* The repaired assumptions can all be met, by a guest whose update the environment comes to see. *)
Theorem repaired_assumptions_can_be_met :
  let S := toy watcher two_updates in
  let sane := on_script two_updates in
  assumption1 S /\ assumptions2to7 S sane /\ temax_never_falls S sane /\ sane (true, 0) 0 /\
  snd (sE (steps S (update S) 4 (start S (0, false) (true, 0) (fun _ => []) 0 0))) = true.
Proof.
  split; [apply watcher_is_discreet|]. split; [toy_assumptions|]. now split; [guest_step|].
Qed.
